#include "fuse/operations.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "abi/walk.h"
#include "base/bytes.h"
#include "fuse/xattr.h"

#define PROTOCOL_MINOR 31
/* Nothing changes but by a refresh, which tells the kernel. */
#define FOR_EVER (365 * 24 * 3600)
/* getfattr asks for a value's size and then for the value, and the stats may grow in between. */
#define STATS_SLACK (6 * KIB)

static const struct index *index_of(const struct call *call)
{
	return engine_index(call->front->config.engine);
}

static int on_init(struct call *call)
{
	const struct fuse_init_in *offer = &call->in.init;
	uint32_t wanted =
	    FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_DO_READDIRPLUS |
	    FUSE_MAX_PAGES |
	    (call->front->writable ? FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS | FUSE_AUTO_INVAL_DATA : 0);
	struct fuse_init_out out = {.major = FUSE_KERNEL_VERSION,
	                            .minor = PROTOCOL_MINOR,
	                            .max_readahead = offer->max_readahead,
	                            .flags = offer->flags & wanted,
	                            .max_background = 1024,
	                            .congestion_threshold = 1024,
	                            .max_write = MAX_TRANSFER};
	uint16_t max_pages = (uint16_t)(MAX_TRANSFER / (unsigned)getpagesize());

	/* That field has no name before Linux 4.20. */
	memcpy((char *)&out + offsetof(struct fuse_init_out, time_gran) + sizeof(out.time_gran), &max_pages,
	       sizeof(max_pages));
	call->front->config.journal->kernel = *offer;
	return call_reply(call, &out, offer->minor < 23 ? FUSE_COMPAT_22_INIT_OUT_SIZE : sizeof(out));
}

struct fuse_attr front_attributes(const struct front *front, const struct stat *info)
{
	return (struct fuse_attr){.ino = info->st_ino,
	                          .size = info->st_size,
	                          .blocks = info->st_blocks,
	                          .atime = info->st_atim.tv_sec,
	                          .mtime = info->st_mtim.tv_sec,
	                          .ctime = info->st_ctim.tv_sec,
	                          .atimensec = info->st_atim.tv_nsec,
	                          .mtimensec = info->st_mtim.tv_nsec,
	                          .ctimensec = info->st_ctim.tv_nsec,
	                          .mode = info->st_mode,
	                          .nlink = info->st_nlink,
	                          .uid = front->uid,
	                          .gid = front->gid,
	                          .rdev = info->st_rdev,
	                          .blksize = info->st_blksize};
}

static struct fuse_entry_out entry_for(const struct call *call, uint32_t node)
{
	struct fuse_entry_out entry = {.entry_valid = FOR_EVER, .attr_valid = FOR_EVER};
	struct stat info;

	if (node == INDEX_NONE)
		return entry;
	index_stat(index_of(call), node, &info);
	entry.nodeid = inode_of(node);
	entry.attr = front_attributes(call->front, &info);
	/* Python and stdio size their first read by this. From 4 KiB, the kernel takes three READs for a
	 * photo. */
	if (S_ISREG(info.st_mode) && entry.attr.size > 16 * KIB && entry.attr.size <= CACHE_WHOLE_MAX)
		entry.attr.blksize = 128 * KIB;
	return entry;
}

static int on_lookup(struct call *call, uint32_t folder)
{
	size_t length = strlen(call->rest);
	struct fuse_entry_out entry =
	    entry_for(call, index_child(index_of(call), folder, call->rest, length));

	if (length > INDEX_MAX_NAME)
		return -ENAMETOOLONG;
	/* The kernel remembers an empty entry, but not an error, and the name may yet be made. */
	return !entry.nodeid && call->front->writable ? -ENOENT : call_reply(call, &entry, sizeof(entry));
}

uint64_t place_after(const struct index *index, uint32_t folder, uint64_t offset)
{
	if (offset < FIRST_CHILD_OFFSET)
		return offset;
	if (offset - FIRST_CHILD_OFFSET >= index->count)
		return UINT64_MAX;
	uint32_t last = (uint32_t)(offset - FIRST_CHILD_OFFSET);
	const char *name = index_name(index, last);
	size_t length = index->nodes[last].name_length;
	bool still_there = index_child(index, folder, name, length) != INDEX_NONE;
	return WALK_DOTS + (uint64_t)index_rank(index, folder, name, length) + still_there;
}

bool add_to_listing(const struct call *call, struct buffer *reply, const struct fuse_entry_out *entry,
                    const char *name, uint32_t length, uint64_t offset)
{
	struct fuse_dirent item = {entry->attr.ino, offset, length, IFTODT(entry->attr.mode)};
	size_t plus = call->header.opcode == FUSE_READDIRPLUS ? sizeof(*entry) : 0;

	if (reply->size + plus + FUSE_DIRENT_SIZE(&item) > call->in.read.size)
		return false;
	buffer_add(reply, entry, plus);
	buffer_add(reply, &item, FUSE_NAME_OFFSET);
	buffer_add(reply, name, length);
	buffer_add_le(reply, 0, FUSE_DIRENT_ALIGN(length) - length);
	return true;
}

static int on_readdir(struct call *call, uint32_t folder)
{
	const struct index *index = index_of(call);
	AUTO_BUFFER struct buffer reply = {0};
	struct walk_entry child;

	for (uint64_t place = place_after(index, folder, call->in.read.offset);
	     walk_entry_at(index, folder, place, &child); place++) {
		struct fuse_entry_out entry = entry_for(call, child.node);
		uint64_t offset = place < WALK_DOTS ? place + 1 : child.node + FIRST_CHILD_OFFSET;

		if (!add_to_listing(call, &reply, &entry, child.name, child.length, offset))
			break;
	}
	return call_reply(call, reply.data, reply.size);
}

static int on_statfs(struct call *call)
{
	const struct index_header *header = index_of(call)->header;
	struct fuse_kstatfs out = {.bsize = 4096, .frsize = 4096, .namelen = INDEX_MAX_NAME};

	out.blocks = divide_up(header->bytes, 4096);
	out.files = (uint64_t)header->files + header->folders;
	return call_reply(call, &out, sizeof(out));
}

/* For any thread. */
static int answer_from_index(struct call *call)
{
	uint32_t node = node_of(call->header.nodeid);

	switch (call->header.opcode) {
	case FUSE_LOOKUP:
		return on_lookup(call, node);
	case FUSE_GETATTR:
		return call_reply(call, &(struct fuse_attr_out){FOR_EVER, .attr = entry_for(call, node).attr},
		                  sizeof(struct fuse_attr_out));
	case FUSE_READLINK:
		return call_reply(call, INDEX_BROKEN_TARGET, strlen(INDEX_BROKEN_TARGET));
	case FUSE_OPENDIR:
		call->handle.open_flags = FOPEN_KEEP_CACHE | FOPEN_CACHE_DIR;
		if (call->front->config.journal->kernel.flags & FUSE_NO_OPENDIR_SUPPORT)
			return -ENOSYS;
		return call_reply(call, &call->handle, sizeof(call->handle));
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
		return on_readdir(call, node);
	case FUSE_STATFS:
		return on_statfs(call);
	case FUSE_IOCTL:
		return -ENOTTY; /* Python asks of every file that it opens whether it is a terminal */
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
	case FUSE_RELEASEDIR:
		return 0;
	default:
		return -ENOSYS;
	}
}

/* How many bytes an OPEN is to put into the page cache: none of a large file, or after its first open. */
static size_t bytes_to_push(const struct call *call)
{
	uint64_t inode = call->header.nodeid, size = index_of(call)->nodes[node_of(inode)].size;

	return size > MAX_TRANSFER || journal_mark(call->front->config.journal, inode, 0) & JOURNAL_OPENED
	           ? 0
	           : size;
}

/* Storing waits for any page that a READ has locked, and we are the ones who would answer that. So it is safe
 * only while there is no handle, and other opens wait for it. */
void front_note_opened(struct front *front, uint64_t inode, const void *data, size_t size)
{
	pthread_mutex_t *lock = &front->opening[inode % ARRAY_SIZE(front->opening)];
	struct fuse_notify_store_out notice = {.nodeid = inode, .size = (uint32_t)size};

	pthread_mutex_lock(lock);
	if (!(journal_mark(front->config.journal, inode, JOURNAL_OPENED) & JOURNAL_OPENED) && size)
		front_send(front->config.fd, 0, FUSE_NOTIFY_STORE, &notice, sizeof(notice), data, size);
	pthread_mutex_unlock(lock);
}

/* Replies to a READ or an OPEN, for which the engine has given these. */
static int give_bytes(struct call *call, const void *data, size_t size)
{
	if (call->header.opcode == FUSE_READ)
		return call_reply(call, data, size);
	front_note_opened(call->front, call->header.nodeid, data, size);
	return call_reply(call, &call->handle, sizeof(call->handle));
}

static void give_result(struct move *move)
{
	struct call *call = container_of(move, struct call, move);

	give_bytes(call, call->result.data, call->result.size);
}

/* Replies, on a mover if there are bytes to copy. */
static void deliver(void *context, const struct engine_result *result)
{
	struct call *call = context;

	call->op = NULL;
	if (result->status < 0) {
		call_give_up(call, result->status);
	} else if (!result->size) {
		give_bytes(call, NULL, 0);
	} else {
		call->result = *result;
		bytes_retain(result->holder);
		call->move.run = give_result;
		call_keep(call);
		movers_add(call->front->config.movers, &call->move);
	}
}

int answer_by_engine(struct call *call)
{
	struct engine *engine = call->front->config.engine;
	const struct fuse_read_in *read = &call->in.read;
	uint32_t node = node_of(call->header.nodeid), reader = call->header.pid;
	struct engine_op *op =
	    call->header.opcode == FUSE_READ
	        ? engine_read(engine, node, reader, read->offset, read->size, deliver, call)
	        : engine_open(engine, node, reader, bytes_to_push(call), deliver, call);

	if (!op)
		return CALL_TAKEN;
	call->op = op;
	return call_defer(call);
}

int answer_value(struct call *call, const void *value, size_t size)
{
	bool may_grow = size && call->header.nodeid == FUSE_ROOT_ID && call->header.opcode == FUSE_GETXATTR;
	struct fuse_getxattr_out needed = {.size = size + (may_grow ? STATS_SLACK : 0)};

	if (!call->in.getxattr.size)
		return call_reply(call, &needed, sizeof(needed));
	return size <= call->in.getxattr.size ? call_reply(call, value, size) : -ERANGE;
}

static void value_came(void *call, const struct engine_result *result)
{
	call_finish(call,
	            result->status < 0 ? result->status : answer_value(call, result->data, result->size));
}

static int on_getxattr(struct call *call, const char *name)
{
	const struct front_config *config = &call->front->config;
	struct xattr_query *query = xattr_get(config->engine, config->socket_path,
	                                      node_of(call->header.nodeid), name, value_came, call);

	if (!query)
		return CALL_TAKEN;
	call->cancel = xattr_cancel;
	call->context = query;
	return call_defer(call);
}

int answer(struct call *call)
{
	switch (call->header.opcode) {
	case FUSE_INIT:
		return on_init(call);
	case FUSE_INTERRUPT:
		return call_interrupt(call);
	case FUSE_OPEN:
		call->handle.open_flags = FOPEN_KEEP_CACHE | FOPEN_NOFLUSH;
		return call->in.open.flags & O_ACCMODE ? -EROFS : answer_by_engine(call);
	case FUSE_READ:
		return answer_by_engine(call);
	case FUSE_RELEASE:
		engine_release(call->front->config.engine, node_of(call->header.nodeid));
		return 0;
	case FUSE_GETXATTR:
		return on_getxattr(call, call->rest);
	case FUSE_LISTXATTR:
		return on_getxattr(call, "");
	default:
		return answer_from_index(call);
	}
}

int answer_at_once(struct call *call, uint8_t buffer[MAX_TRANSFER])
{
	struct engine *engine = call->front->config.engine;
	const struct fuse_read_in *read = &call->in.read;
	uint32_t node = node_of(call->header.nodeid), reader = call->header.pid;
	ssize_t size;

	switch (call->header.opcode) {
	case FUSE_OPEN:
		size = (ssize_t)bytes_to_push(call);
		if (call->in.open.flags & O_ACCMODE ||
		    !engine_try_open(engine, node, reader, size ? buffer : NULL))
			return -ENOSYS;
		call->handle.open_flags = FOPEN_KEEP_CACHE | FOPEN_NOFLUSH;
		return give_bytes(call, buffer, (size_t)size);
	case FUSE_READ:
		size = read->size > MAX_TRANSFER
		           ? -1
		           : engine_try_read(engine, node, reader, read->offset, read->size, buffer);
		return size < 0 ? -ENOSYS : give_bytes(call, buffer, (size_t)size);
	case FUSE_RELEASE:
		engine_note_release(engine, node);
		return 0;
	default:
		return answer_from_index(call);
	}
}
