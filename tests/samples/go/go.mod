module example.invalid/adder

go 1.19
