"""Does a candidate work as the environment in service does, with the same results, and as fast?"""
