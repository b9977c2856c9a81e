"""Files that earlier versions wrote, one folder for each schema version. They must keep opening."""
