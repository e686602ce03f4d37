"""The search: from two locks to the guilty groups, then to their releases. It is a procedure, and runs nothing."""
