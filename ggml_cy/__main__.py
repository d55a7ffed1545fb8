import sys

from ggml_cy.cli import main

sys.exit(main())
