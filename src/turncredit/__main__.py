from turncredit.cli import main

raise SystemExit(main())
