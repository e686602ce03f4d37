"""Secrets reach the workload, and nothing that is written."""

import json
import os

import pytest

from envbisect.masking import hidden, is_secret, masked, masked_result, without_secret_words
from tests.support.desk import write_tree
from tests.support.pairs import engines
from tests.support.user_scripts import clock, script  # noqa: F401
from tests.support.workloads import ENGINE

# Put together here, so that no scanner takes this file for a leak.
HUB_TOKEN = "hf" + "_" + "aB3" * 12


@pytest.fixture(autouse=True)
def none_is_known(monkeypatch):
    monkeypatch.setattr("envbisect.masking.vault", {})
    monkeypatch.setattr("envbisect.masking.seen", set())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("see https://me:pa/ss@host/c.", "see https://***@host/c."),
        ("https://me:p@ss@host:80/c", "https://***@host:80/c"),
        ("'https://ghp_abc@host/a.git'", "'https://***@host/a.git'"),
        ("https://host/t/ab1/site/noarch", "https://host/t/***/site/noarch"),
        (
            "https://host/a.whl?X-Amz-Signature=1f&page=2#sha256=0",
            "https://host/a.whl?X-Amz-Signature=***&page=2#sha256=0",
        ),
        ("git+ssh://me:pw@host/a.git", "git+ssh://***@host/a.git"),
        ("https://me:1234/abc@host/simple", "https://***@host/simple"),
        ("https://me:p@s/s@host/simple", "https://***@host/simple"),
        ("git+https://host:8443/a.git@fix/one", None),
        ("git+ssh://git@host/a.git@v1", None),
        ("git+https://host:8443/a.git@v1", None),
        ("https://forum.example/t/slow-training/1234", None),
        ("file:///home/t/me@work/env", None),
    ],
)
def test_masks_the_parts_of_a_url_that_are_secret(text, shown):
    assert masked(text) == (shown or text)


def test_tells_a_secret_by_its_name():
    assert all(map(is_secret, ["HF_TOKEN", "--api-key", "OPENAI_KEY", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "token"]))
    assert all(map(is_secret, ["HF_TOKEN_READ", "DB_PWD", "OPENAI_API_KEY_PROD", "accessToken", "AUTHORIZATION"]))
    assert not is_secret("MAX_TOKEN_LENGTH", "512")
    plain = [
        "PWD",
        "num_key_value_heads",
        "pad_token",
        "max_new_tokens",
        "sort_key",
        "HF_TOKEN_PATH",
        "TOKENIZERS_PARALLELISM",
    ]
    assert not any(map(is_secret, plain)) and not is_secret("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")


def test_a_secret_that_is_a_plain_word_spoils_no_lock():
    assert hidden({"CACHE_KEY": "linux-64"}) == {"CACHE_KEY": "***"}
    assert masked({"platform": "linux-64"}) == {"platform": "linux-64"} and masked("linux-64", is_output=True) == "***"


@pytest.mark.slow
def test_each_side_gets_its_secrets_and_no_file_does(desk, monkeypatch):
    secrets = {"1.0": "old-s3cret-token", "2.0": "n3w"}
    monkeypatch.setenv("WANDB_API_KEY", "inherited-s3cret")
    files = [
        desk.env(f"{v}.yml", f"engine={v}", variables={"HF_TOKEN": token, "DATABASE": "pg://me:s3cret/1@host/db"})
        for v, token in secrets.items()
    ]
    source = "import os\nassert len(os.environ['HF_TOKEN'].strip('*2')) > 2 and '/1@' in os.environ['DATABASE']\n"
    source += "assert os.environ['WANDB_API_KEY'].endswith('et')\ndef setup(num_key_value_heads, api_key): pass\n"
    bench = ["--bench", desk.bench(source + ENGINE), "--param=num_key_value_heads=8", "--param=api_key=param-s3cret"]
    runs = [
        desk.run(*files, *bench, explain=True),
        desk.run("check", files[0], "--save-baseline", "envbisect-out/saved.json", *bench),
        desk.run("check", files[1], "--baseline", "envbisect-out/saved.json", *bench),
        desk.run("diff", *files),
        desk.run("inspect", files[1]),
        *(
            desk.run("export", "new", "--format", form, "--to", f"envbisect-out/{form}")
            for form in ("environment", "conda-lock")
        ),
        desk.run(*files, "--command", "echo $HF_TOKEN $WANDB_API_KEY; false"),
    ]
    assert [run.code for run in runs] == [0, 0, 5, 0, 0, 0, 0, 1] and runs[0].named == [["engine"]]
    assert runs[0].json["workload"]["params"]["num_key_value_heads"] == "8"
    assert "There is no bundle for engine" in runs[0].out  # it would not run without them
    written = {
        str(file): file.read_text(errors="replace")
        for file in desk.folder.glob("envbisect-out/**/*")
        if os.path.isfile(file)
    }
    written |= {str(number): run.out + run.err + json.dumps(run.json) for number, run in enumerate(runs)}
    assert [name for name, text in written.items() if "s3cret" in text or "n3w" in text] == []


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"401 for {HUB_TOKEN}.", "401 for ***."),
        ("key AKIA" + "A1" * 8, "key ***"),
        ("using sk-" + "proj-Ab1" * 5, "using ***"),
        ("Authorization: Bearer abc123abc123abc", "Authorization: Bearer ***"),
        ("-----BEGIN PRIVATE KEY-----\n" + "Ab1+" * 20 + "\n-----END", "-----BEGIN PRIVATE KEY-----***-----END"),
        ("Namespace(api_key='x', lr='1')", "Namespace(api_key='***', lr='1')"),
        ('DB = {"PASSWORD": "two words"}', 'DB = {"PASSWORD": "***"}'),
        ("password: str = 'pw'", "password: str = '***'"),
        ("os.environ['MY_TOKEN'] = 'a1b2c3d4e5f6g7h8'", "os.environ['MY_TOKEN'] = '***'"),
        ("getenv('DB_PASSWORD', 'pw')", "getenv('DB_PASSWORD', '***')"),
        (f"wandb.login(key='{'a1' * 20}')", "wandb.login(key='***')"),
        ("connect('host=db user=me password=pw port=5')", "connect('host=db user=me password=*** port=5')"),
        ("add_argument('--api-key', type=str, default='x')", "add_argument('--api-key', type=str, default='***')"),
        ("get(url, auth=('me', 'pw'))", "get(url, auth=('me', '***'))"),
        (f"curl -u me:pw -H 'X-Api-Key: {'a1' * 9}'", "curl -u me:*** -H 'X-Api-Key: ***'"),
        ('SECRET = """pw"""', 'SECRET = """***"""'),
        ("connect(host=host, user=user, password=password)", None),
        ("MODEL_KEY = 'meta-llama/Llama-3.1-8B'; STATE_KEY = 'encoder.layer1.weight'", None),
        ("signature='float64(float64)', image_token='<|reserved_special_token_0|>'", None),
        ("pip install sk-learn-and-some-more-words hf_transfer", None),
        ("token = 'hello'; LABEL_KEY = 'label'; pad_token='<|reserved_200|>'", None),
        ("signature='(n),(n)->()', fields = ['password', 'email']", None),
        ('print("password:", given, "is wrong"); url = "?secret=" + own + "&a"', None),
        ("password = os.environ['PASSWORD']", None),
    ],
)
def test_masks_a_secret_by_its_form(text, shown):
    assert masked(text) == (shown or text) == masked(masked(text))


@pytest.mark.parametrize("form", ["secret='{}'", "https://host/a?key={}", "https://host/t/{}/b", "https://me:{}@host"])
def test_two_results_that_look_like_secrets_stay_different(form):
    one, other = (masked(masked_result(form.format(value), b"salt")) for value in ("zyx1", "zyx2"))
    assert one != other and "zyx" not in one + other


def test_a_plain_word_or_a_count_spoils_no_name():
    assert without_secret_words(["DB_PASSWORD=test", "--max-token", "512"]) == ["DB_PASSWORD=***", "--max-token", "512"]
    assert masked("tests/test_a.py::test_x as test", is_output=True) == "tests/test_a.py::test_x as ***"


def test_a_secret_in_a_command_line_is_masked_there_and_wherever_it_turns_up():
    words = ["--script", "a.py --api-key 'o/ne two+1'", "--env=HF_TOKEN=b", "--env", "X_PASSWORD=c d", "--token", "e"]
    shown = ["--script", "a.py --api-key ***", "--env=HF_TOKEN=***", "--env", "X_PASSWORD=***", "--token", "***"]
    assert without_secret_words(words) == shown
    assert masked("\\no/ne two+1, o%2Fne%20two%2B1") == "\\n***, ***"


def leaks(desk, *runs):
    files = (file for file in desk.folder.glob("envbisect-out/**/*") if file.is_file())
    written = {str(file): file.read_text(errors="replace") for file in files}
    written |= {str(number): run.out + run.err + json.dumps(run.json) for number, run in enumerate(runs)}
    return [name for name, text in written.items() if "s3cr" in text or "sesame" in text or HUB_TOKEN[:9] in text]


def test_a_script_that_prints_its_secrets_posts_none(desk):
    desk.write(".env", "# the service\nexport SERVICE_TOKEN='s3cr3t-of-dotenv'\nDB_PASSWORD=sesame # short\n")
    desk.write("config.yaml", "service:\n  api_key: s3cr3t-of-config\n")
    source = """
import os, sys, engine
spend(1)
os.environ["MADE_TOKEN"] = "3m1t-nur-ta-t3rc3s"[::-1]
found = [sys.argv[2], os.environ["MADE_TOKEN"], open(".env").read().split()[-3:], open("config.yaml").read().split()]
print(engine.COST, found, open(".env").read().split("'")[1])
if "--fail" in sys.argv and engine.COST > 0.02:
    raise ValueError("x " * int(sys.argv[-1]) + str(found))
"""
    (old, new, *_), job = engines(desk), script(desk, source)
    given = f"{job} --api-key s3cr3t-of-argv"
    runs = [
        desk.run(old, new, "--script", given, "--find", "difference", explain=True),
        desk.run(old, new, "--script", f"{given} --fail 0"),
        desk.run(old, new, "--script", f"{given} --fail 246", "--find", "failure", "--out", "envbisect-out/cut"),
        desk.run(old, new, "--command", "f() { echo $2; cat .env $3; false; }; f --token s3cr3t-of-argv config.yaml"),
    ]
    assert [run.code for run in runs] == [0, 1, 0, 1] and "--api-key ***" in runs[1].err
    assert leaks(desk, *runs) == []


@pytest.mark.slow
def test_a_notebooks_secrets_stay_out_of_the_bundle(desk):
    lines = ["%env HF_TOKEN=s3cr3t-1", "%env DB_PASSWORD sesame", "!login --token s3cr", f"key = {HUB_TOKEN!r}"]
    lines += ["import os, engine", "assert os.environ['DB_PASSWORD'][::-1] in 'emases***' and engine.COST < 0.02, key"]
    desk.write("post.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": line} for line in lines]}))
    run = desk.run(*engines(desk)[:2], "--script", "post.ipynb", "--find", "failure", explain=True)
    assert (
        run.named == [["engine"]]
        and "%env HF_TOKEN=***" in (desk.folder / "envbisect-out/reproduce/job.json").read_text()
    )
    assert leaks(desk, run) == []


@pytest.mark.slow
@pytest.mark.parametrize("form", [["--script", "job.py"], ["--command", "python job.py"]])
def test_the_bundle_has_only_what_was_imported_and_no_secret(desk, form):
    files = {
        "job.py": "import app.model, engine\nassert engine.COST < 0.02",
        "app/__init__.py": "",
        "app/model.py": "from . import client\nfrom .layers.dense import WIDTH",
        "app/layers/dense.py": "WIDTH = 1",
        "app/client.py": "PASSWORD = 'sesame'\nRETRIES = 3",
        "app/local_settings.py": "DSN = 'user=me pw=s3cr3t'",
    }
    write_tree(desk.folder, files)
    run = desk.run(*engines(desk)[:2], *form, "--find", "failure", explain=True)
    code = desk.folder / "envbisect-out/reproduce/benchmark"
    assert {str(file.relative_to(code)) for file in code.rglob("*.py")} == files.keys() - {"app/local_settings.py"}
    assert (code / "app/client.py").read_text() == "PASSWORD = '***'\nRETRIES = 3"
    assert "*** stands for a secret in app/client.py" in run.out and leaks(desk, run) == []
