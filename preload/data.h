/* What the hooks that move data share with each other, and with stdio. */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

#define DATA_AT_POSITION (-1) /* as an offset: the descriptor's own, which moves */
#define DATA_BOUNCE_SIZE MIB

/* Our read, lseek and write, without going through the libraries that were loaded before this one. */
ssize_t data_read(int fd, void *out, size_t size);
off_t data_seek(int fd, off_t offset, int whence);
ssize_t data_write(int fd, const void *data, size_t size);

/* DATA_BOUNCE_SIZE bytes for one call's use, or NULL with errno set. Freeing keeps errno. */
void *data_bounce_new(void);
void data_bounce_free(void *bounce);

/* Makes glibc's FILE streams use the functions above. It does nothing the second time. */
void data_redirect_stdio(void);
