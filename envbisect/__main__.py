from envbisect.cli import main

main()
