from streamreg.cli import main

main()
