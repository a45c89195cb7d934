/* The results of the methods that only tell how things are. Each writes one value. */
#pragma once

#include "server/requests/service.h"

void describe_daemon(msgpack_packer *packer, const service *shared);
void describe_load(msgpack_packer *packer, const service *shared);
void describe_operators(msgpack_packer *packer);
void describe_names(msgpack_packer *packer, const names *own, const names *public_names);
void describe_region(msgpack_packer *packer, const region *mapped);
