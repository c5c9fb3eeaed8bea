"""`python -m fusewire`: the same as the `fusewire` command."""

from _fusewire_command import main

main()
