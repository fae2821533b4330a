"""The BUGS front end: lexer, LALR parser and syntax error diagnosis."""
