from curation_pipeline.cli import main

main()
