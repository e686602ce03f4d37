"""Secrets reach the workload, and nothing that is written."""

import json
import os

import pytest

from envbisect.masking import hidden, is_secret, masked
from tests.test_cli import ENGINE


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


def test_a_secret_that_is_a_plain_word_spoils_no_lock(monkeypatch):
    monkeypatch.setattr("envbisect.masking.vault", {})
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
    assert (
        json.loads((desk.folder / "envbisect-out/reproduce/job.json").read_text())["params"]["num_key_value_heads"]
        == "8"
    )
    written = {
        str(file): file.read_text(errors="replace")
        for file in desk.folder.glob("envbisect-out/**/*")
        if os.path.isfile(file)
    }
    written |= {str(number): run.out + run.err + json.dumps(run.json) for number, run in enumerate(runs)}
    assert [name for name, text in written.items() if "s3cret" in text or "n3w" in text] == []
