#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

int error_set(struct error *error, int code, const char *format, ...)
{
	char raw[sizeof(error->text)];
	size_t used = 0;
	va_list arguments;

	if (!error)
		return code;
	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	/* Names come from servers: none may break the line or drive the terminal. */
	for (const char *at = raw; *at && used + 5 < sizeof(error->text); at++) {
		unsigned char c = (unsigned char)*at;

		if (c < ' ' || c == 0x7f)
			used += (size_t)snprintf(error->text + used, 5, "\\x%02x", c);
		else
			error->text[used++] = *at;
	}
	error->text[used] = '\0';
	return code;
}
