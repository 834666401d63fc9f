from flowdet.cli.main import main

main()
