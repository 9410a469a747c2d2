CC = gcc

check: check.o adder.o

test: check
	./check

.PHONY: test
