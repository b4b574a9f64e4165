/* FILE streams, whose system calls glibc makes from inside, where no hook sees them.
 *
 * It makes them through a table of functions, which it exports along with the functions. Replacing three of
 * those covers every stream however it was made, stdin and wide ones too. If a glibc doesn't allow it,
 * reading a stand-in through stdio fails.
 */
#include <dlfcn.h>
#include <stdio.h>

#include "preload/hooks/hooks.h"
#include "preload/region.h"

#define TABLE_ENTRIES 21
#define NOT_CANCELLABLE 2 /* in _flags2: libc's own streams, such as that of /etc/passwd */

static ssize_t (*libc_read)(FILE *, void *, ssize_t);
static ssize_t (*libc_write)(FILE *, const void *, ssize_t);

static ssize_t file_read(FILE *file, void *out, ssize_t size)
{
	return file->_flags2 & NOT_CANCELLABLE ? libc_read(file, out, size)
	                                       : hook_read(file->_fileno, out, (size_t)size);
}

/* Returns how much it wrote, and marks the stream if that isn't all. */
static ssize_t file_write(FILE *file, const void *data, ssize_t size)
{
	ssize_t done = 0;

	if (file->_flags2 & NOT_CANCELLABLE && !region_overlaps(data, (size_t)size))
		return libc_write(file, data, size);
	while (done < size) {
		ssize_t length = hook_write(file->_fileno, (const char *)data + done, (size_t)(size - done));

		if (length < 0) {
			file->_flags |= _IO_ERR_SEEN;
			break;
		}
		done += length;
	}
	if (file->_offset >= 0)
		file->_offset += done;
	return done;
}

static off_t file_seek(FILE *file, off_t offset, int whence)
{
	return hook_lseek(file->_fileno, offset, whence);
}

static void replace(void **entry, void *function)
{
	size_t size = (size_t)getpagesize();
	char *page = (char *)entry - (uintptr_t)entry % size;
	bool sealed = !kernel_can_write(entry);

	if (sealed && kernel_protect(page, size, PROT_READ | PROT_WRITE) < 0)
		return;
	*entry = function;
	if (sealed)
		kernel_protect(page, size, PROT_READ);
}

static void redirect(void *theirs, void *ours)
{
	void **tables[] = {dlsym(RTLD_NEXT, "_IO_file_jumps"), dlsym(RTLD_NEXT, "_IO_wfile_jumps")};

	for (size_t i = 0; theirs && i < ARRAY_SIZE(tables); i++)
		for (size_t entry = 0; tables[i] && entry < TABLE_ENTRIES; entry++)
			if (tables[i][entry] == theirs)
				replace(&tables[i][entry], ours);
}

void hook_redirect_stdio(void)
{
	redirect(libc_read = dlsym(RTLD_NEXT, "_IO_file_read"), file_read);
	redirect(libc_write = dlsym(RTLD_NEXT, "_IO_file_write"), file_write);
	redirect(dlsym(RTLD_NEXT, "_IO_file_seek"), file_seek);
	dlerror();
}
