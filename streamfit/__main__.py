from streamfit.cli.app import main

main()
