#include <stdio.h>

int add(int a, int b);

int main(void) {
    if (add(2, 3) != 5) return 1;
    puts("passed");
    return 0;
}
