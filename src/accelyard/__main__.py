from accelyard.cli.start import main

main()
