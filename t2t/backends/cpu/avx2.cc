// Decoding's inner loops for x86 CPUs. kernels.py calls them, and checks what they assume.
#include "attention.h"
#include "products.h"
#include "rows.h"
