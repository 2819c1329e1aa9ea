"""GBNF and Lark grammars."""
