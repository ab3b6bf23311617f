from accelyard.cli.main import main

main()
