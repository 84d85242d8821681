from aiolocks.cli import main

main()
