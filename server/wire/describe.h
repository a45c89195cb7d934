/* The results of the methods that only tell how things are. Each writes one value. */
#pragma once

#include "proto/message.h"
#include "server/requests/service.h"

void describe_daemon(msgpack_packer *packer, const struct service *service);
void describe_stats(msgpack_packer *packer, const struct service *service);
void describe_operators(msgpack_packer *packer, const struct service *service);
void describe_model(msgpack_packer *packer, const struct loaded_model *loaded, bool with_files);
void describe_models(msgpack_packer *packer, const struct registry *registry);
void describe_region(msgpack_packer *packer, const struct region *region);
