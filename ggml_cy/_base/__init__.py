"""What every layer uses: errors, checks, locks, progress, settings and the names of types. It needs no extension."""
