#include "pack/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"

#define CAPACITY (256 * KIB) /* small enough to stay in the processor's cache between read and write */
#define WRITEBACK_STEP (8 * MIB)

int sink_open(struct sink *s, const char *path)
{
	*s = (struct sink){.data = mem_alloc(CAPACITY + 1)};
	s->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	return s->fd < 0 ? -errno : 0;
}

void sink_hasten(struct sink *s, uint64_t end)
{
	end -= end % WRITEBACK_STEP;
	if (end <= s->on_its_way)
		return;
	/* Only a hint: fsync reports any failure. */
	sync_file_range(s->fd, (off_t)s->on_its_way, (off_t)(end - s->on_its_way), SYNC_FILE_RANGE_WRITE);
	s->on_its_way = end;
}

static void flush(struct sink *s)
{
	if (s->status == 0)
		s->status = file_write_at(s->fd, s->data, s->buffered, s->offset - s->buffered);
	s->buffered = 0;
	sink_hasten(s, s->offset);
}

/* Counts up to `wanted` more bytes as added, for the caller to fill in at `*piece`, and returns how many. */
static size_t claim(struct sink *s, uint64_t wanted, char **piece)
{
	if (s->buffered == CAPACITY)
		flush(s);

	size_t size = min_u64(wanted, CAPACITY - s->buffered);
	*piece = s->data + s->buffered;
	s->buffered += size;
	s->offset += size;
	return size;
}

void sink_add(struct sink *s, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		char *piece;
		size_t length = claim(s, size - done, &piece);

		memcpy(piece, (const char *)data + done, length);
		done += length;
	}
}

void sink_add_zeros(struct sink *s, size_t size)
{
	while (size > 0) {
		char *piece;
		size_t length = claim(s, size, &piece);

		memset(piece, 0, length);
		size -= length;
	}
}

int sink_add_file(struct sink *s, const struct walk_file *file,
                  void (*observe)(void *context, const void *data, size_t size), void *context,
                  struct error *error)
{
	uint64_t left = file->size;

	do {
		char *piece;
		size_t length = claim(s, left, &piece);

		left -= length;
		int status = walk_read(file, piece, length, left == 0, error);
		if (status < 0)
			return status;
		if (observe)
			observe(context, piece, length);
	} while (left > 0 && s->status == 0);
	return 0;
}

void sink_patch(struct sink *s, uint64_t offset, const void *data, size_t size)
{
	uint64_t written = s->offset - s->buffered;
	size_t in_file = offset < written ? min_u64(size, written - offset) : 0;

	if (s->status == 0)
		s->status = file_write_at(s->fd, data, in_file, offset);
	if (in_file < size)
		memcpy(s->data + (offset + in_file - written), (const char *)data + in_file, size - in_file);
}

int sink_finish(struct sink *s)
{
	flush(s);
	if (s->status == 0 && fsync(s->fd) < 0 && errno != EINVAL)
		s->status = -errno;
	return s->status;
}

void sink_free(struct sink *s)
{
	file_close_variable(&s->fd);
	free(s->data);
}
