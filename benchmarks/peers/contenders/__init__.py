"""A module for each library. `desk(db)` opens the desk for sync calls; some add `async_desk(db)` and `fan_out(db)`."""
