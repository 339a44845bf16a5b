"""What every part needs: errors, logging, atomic files, devices and optional imports."""
