// The files of a Hugging Face folder, and of a PEFT adapter's.
#pragma once

#define CONFIG_FILE "config.json"
#define WEIGHTS_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"
#define GENERATION_FILE "generation_config.json"
#define TOKENIZER_FILE "tokenizer.json"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define TEMPLATE_FILE "chat_template.jinja"
#define TEMPLATES_FOLDER "additional_chat_templates"
#define TOOLS_TEMPLATE "tool_use" // its name among several
#define TOOLS_TEMPLATE_FILE TEMPLATES_FOLDER "/" TOOLS_TEMPLATE ".jinja"
#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"
