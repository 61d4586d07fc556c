// Decoding's inner loops for x86 CPUs. ../decoding.py has each in JAX, and checks what they assume.
#include "attention.h"
#include "products.h"
#include "rows.h"
#include "shortlist.h"
