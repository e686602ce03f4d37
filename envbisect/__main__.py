from envbisect.cli import run

run()
