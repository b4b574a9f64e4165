/* What the reader and the writer of MessagePack shards share. */
#pragma once

enum msgpack_tag {
	MSGPACK_FIXMAP = 0x80,
	MSGPACK_FIXARRAY = 0x90,
	MSGPACK_FIXSTR = 0xa0,
	MSGPACK_NIL = 0xc0,
	MSGPACK_BIN8 = 0xc4,
	MSGPACK_INT8 = 0xd0,
	MSGPACK_STR8 = 0xd9,
	MSGPACK_NEGATIVE_FIXINT = 0xe0,
};

/* A shard from `mdsfs pack` starts with a map of three whose first key is "path", spelled in the longest way,
 * as no encoder would. That says a side index must follow, so a shard cut between two records is noticed. */
#define MSGPACK_PACKED_START "\xdf\0\0\0\3\xdb\0\0\0\4path"
#define MSGPACK_PACKED_START_SIZE 14
#define MSGPACK_PACKED_COUNT_OFFSET 4 /* it is 4, not 3, if the first record is also the last */

/* The side index is the value of this key, the last one of the last record. */
#define MSGPACK_INDEX_KEY "mdsfs_index"
