"""The one reader of users' tables: separated text, workbooks, Parquet, ARFF, JSON and LibSVM."""

from truthgap.tables.read import TABLE_SUFFIXES, read_table
from truthgap.tables.table import Table, TableOptions

__all__ = ["TABLE_SUFFIXES", "Table", "TableOptions", "read_table"]
