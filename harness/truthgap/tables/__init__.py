"""The one reader of users' tables: CSV, TSV, Excel, Parquet and ARFF."""

from truthgap.tables.read import TABLE_SUFFIXES, read_table
from truthgap.tables.table import Table, TableOptions

__all__ = ["TABLE_SUFFIXES", "Table", "TableOptions", "read_table"]
