/* The files in ~/.aws, keys in JSON, and a container's URL. */
#include <assert.h>
#include <string.h>

#include "source/s3/roles.h"
#include "source/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer text = {0};
	AUTO_PROFILE struct profile profile = {0};
	struct aws_keys keys = {0};
	struct error error;

	buffer_add(&text, data, size);
	if (aws_keys_parse(&keys, &text, size % 2, &error) == 0)
		assert(!strchr(keys.id, '\n') && (!keys.token || !strchr(keys.token, '\n')));
	aws_keys_free(&keys);
	roles_may_ask(text.data);
	if (text_tidy(&text)) {
		profile_parse(text.data, NULL, "a", &profile.credentials);
		profile_parse(text.data, "profile", "a", &profile.config);
		profile_get(&profile, "s3.endpoint_url");
	}
	return 0;
}
