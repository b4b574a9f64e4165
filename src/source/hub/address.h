/* hf://datasets/OWNER/NAME[@REV][/PATH], read as huggingface_hub reads it. */
#pragma once

#include "base/error.h"

#define HUB_SCHEME "hf://"

struct hub_address {
	char *repository; /* "OWNER/NAME" */
	char *revision;   /* decoded; "main" if none was typed */
	char *path;       /* with no slash at either end; may be empty */
};

/* The caller frees the address either way. */
int hub_address_parse(const char *text, struct hub_address *address, struct error *error);
void hub_address_free(struct hub_address *address);
/* The one spelling of it. The caller frees that. */
char *hub_address_text(const struct hub_address *address);
