/* zip: stored and deflate, with zip64. Only the central directory is read to list it, so a member's extent
 * starts at its local header, whose length isn't known until then, and runs to the next member's. */
#pragma once

#include "archive/format.h"

#define ZIP_LOCAL_SIGNATURE 0x04034b50
#define ZIP_ENTRY_SIGNATURE 0x02014b50
#define ZIP_END_SIGNATURE 0x06054b50
#define ZIP_END64_SIGNATURE 0x06064b50
#define ZIP_LOCATOR_SIGNATURE 0x07064b50
#define ZIP_LOCAL_HEADER 30

extern const struct archive_format zip_format;

archive_decoder zip_decode;

/* From the fixed part of a member's local header: where its data starts, within its extent. */
int zip_data_offset(const struct index_node *node, struct cursor header, uint64_t *offset,
                    struct error *error);
int zip_check_crc(const struct index_node *node, uint32_t crc, struct error *error);
