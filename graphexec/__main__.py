from graphexec.cli import main

main()
