#include <stdlib.h>
#include <string.h>

#include "libmds/internal.h"

void mds_array_add(struct mds_array *array, const void *data, size_t size)
{
	if (array->failed || size == 0)
		return;
	if (size > array->capacity - array->size) {
		size_t capacity = 2 * array->capacity + size;
		void *grown = realloc(array->data, capacity);

		if (!grown) {
			array->failed = true;
			return;
		}
		array->data = grown;
		array->capacity = capacity;
	}
	memcpy((char *)array->data + array->size, data, size);
	array->size += size;
}
