"""`python -m sansio.runtimes.cli`, for a child that must use this very interpreter."""

from . import main

raise SystemExit(main())
