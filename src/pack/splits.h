/* Finding a dataset's splits, such as train/ and val/. Each gets shards of its own, and classes start below
 * it. A wrong guess changes the labels that other readers see, but never the tree that a mount shows. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct splits {
	char names[16][16];
	size_t count;
};

/* A folder directly in `folder` is a split if it has a split's name, and either holds folders or stands
 * beside another such: CIFAR-100's class "train" is not one. */
int splits_find(struct splits *splits, const char *folder, struct error *error);
bool splits_contain(const struct splits *splits, const char *name, size_t length);
