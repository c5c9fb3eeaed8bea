from replay.command import main

main()
