import time

import numpy as np
import pandas as pd

print(pd.__version__)
df = pd.DataFrame(np.random.rand(100, 8000), columns=[f"c{i}" for i in range(8000)])

start = time.time()
series = {}
for name in df.columns:
    series[name] = df[name]
print(f"took {time.time() - start:.3f} s")
