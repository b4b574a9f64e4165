/* Catching SIGBUS and SIGSEGV ahead of the program, which goes on seeing, setting and getting its own
 * handlers.
 */
#pragma once

#include <stdbool.h>

/* Runs in the handler, with the program's signal mask. True if the access should be tried again. For SIGSEGV
 * it may be on an alternate stack, and must keep its frames small. */
typedef bool fault_resolver(int signal, char *address);

/* From now on `resolve` is asked first. Not with the lock held; a second call changes nothing. */
void fault_catch(int signal, fault_resolver *resolve);
