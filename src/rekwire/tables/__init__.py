"""The one reader of files and data frames. `table.Table` is its entrance."""
