/* Allocation for the commands and the server. Release with free().
 *
 * None of these returns NULL: out of memory, the process says so and ends. A server must survive SIGKILL at
 * any instruction anyway, so its restart is the one recovery path, and a well-trodden one. It follows that a
 * size read from outside is checked against a limit first, and that libmds and the preload library, which
 * live in other people's processes, don't use this file.
 */
#pragma once

#include <stdlib.h>

#include "base/macros.h"

#define MEM_NEW __attribute__((returns_nonnull, warn_unused_result))

void *mem_alloc(size_t size) MEM_NEW; /* not cleared */
void *mem_zero(size_t count, size_t size) MEM_NEW;
void *mem_resize(void *old, size_t count, size_t size) MEM_NEW;
char *mem_string(const char *text) MEM_NEW;
char *mem_printf(const char *format, ...) PRINTF_LIKE(1, 2) MEM_NEW;

#define mem_new(type) ((type *)mem_zero(1, sizeof(type)))

static inline void mem_free_variable(void *variable)
{
	free(*(void **)variable);
}

/* Frees a pointer variable when it goes out of scope. */
#define AUTO_FREE __attribute__((cleanup(mem_free_variable)))
