package dev.agentquota.llm.internal.finalanswer;

import dev.agentquota.llm.internal.json.JsonPathTrie;
import dev.agentquota.llm.internal.json.JsonScanner;
import dev.agentquota.llm.internal.json.JsonValue;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** How each wire format disables tool calls and caps the output. Ollama's and Bedrock's own formats cannot disable tools. */
enum ToolChoiceFormat {
    OPENAI_CHAT(List.of("tools", "functions"), "tool_choice", "function_call"),
    OPENAI_RESPONSES(List.of("tools"), "tool_choice"),
    ANTHROPIC(List.of("tools"), "tool_choice.type"),
    // Gemini rejects a function calling mode in a request that has only hosted tools.
    GEMINI(
            List.of("tools.functionDeclarations", "tools.function_declarations"),
            "toolConfig.functionCallingConfig.mode",
            "tool_config.function_calling_config.mode"),
    GEMINI_INTERACTIONS(List.of("tools"), "generation_config.tool_choice");

    private enum Field {
        DOCUMENT,
        TOOL,
        TOOL_CHOICE
    }

    /** OpenAI's reasoning models reject {@code max_tokens}, which is the only cap that many compatible servers know. */
    private static final Pattern REASONING_MODEL = Pattern.compile("(?:^|/)(?:o\\d|gpt-[5-9])");

    private static final Pattern OPENAI_HOST = Pattern.compile("//[^/]*\\.(?:openai|azure)\\.com[:/]");
    private static final int MIN_RESPONSES_OUTPUT_TOKENS = 16;
    private static final int MIN_THINKING_TOKENS = 1024;

    @SuppressWarnings("ImmutableEnumChecker") // not changed after construction
    private final JsonPathTrie<Field> paths;

    ToolChoiceFormat(List<String> toolPaths, String... toolChoicePaths) {
        paths = JsonPathTrie.of(Field.DOCUMENT)
                .addPaths(Field.TOOL, toolPaths.toArray(String[]::new))
                .addPaths(Field.TOOL_CHOICE, toolChoicePaths);
    }

    /** Returns null if the format of {@code endpoint} cannot disable tools. */
    static @Nullable ToolChoiceFormat of(ModelEndpoint endpoint) {
        String path = endpoint.sanitizedUrl.replaceFirst("/?(?:\\?.*)?$", "");
        return switch (endpoint.getProvider()) {
            case OPENAI -> path.endsWith("/responses") ? OPENAI_RESPONSES : OPENAI_CHAT;
            case ANTHROPIC -> ANTHROPIC;
            case GEMINI -> path.endsWith("/interactions") ? GEMINI_INTERACTIONS : GEMINI;
            default -> null;
        };
    }

    long getMinOutputTokens() {
        return this == OPENAI_RESPONSES ? MIN_RESPONSES_OUTPUT_TOKENS : 1;
    }

    /** Returns whether {@code body} defines a tool, and does not already disable tools. */
    boolean allowsToolCalls(RepeatableBody body) {
        Set<Field> foundFields = EnumSet.noneOf(Field.class);
        JsonScanner<Field> scanner = new JsonScanner<>(paths, (field, value) -> {
            if (field == Field.TOOL_CHOICE
                    ? value.equalsText("none") || value.equalsText("NONE")
                    : value.getType() == JsonValue.Type.OBJECT) {
                foundFields.add(field);
            }
        });
        try {
            body.writeTo(new OutputStream() {
                @Override
                public void write(int value) {
                    write(new byte[] {(byte) value}, 0, 1);
                }

                @Override
                public void write(byte[] bytes, int offset, int length) {
                    scanner.scanChunk(bytes, offset, offset + length);
                }
            });
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return foundFields.equals(EnumSet.of(Field.DOCUMENT, Field.TOOL));
    }

    /** @param outputCap 0 to leave the request's cap as it is */
    byte[] toFinalRequest(byte[] body, long outputCap, ModelEndpoint endpoint, @Nullable String model) {
        JsonEditor json = new JsonEditor(body);
        disableTools(json);
        if (outputCap > 0) {
            getOutputCapPaths(json, endpoint, model).forEach(path -> json.setMember(path, Long.toString(outputCap)));
            // Anthropic requires a thinking budget that is below the cap.
            if (this == ANTHROPIC && json.getCount("thinking.budget_tokens") >= outputCap) {
                if (outputCap / 2 >= MIN_THINKING_TOKENS) {
                    json.setMember("thinking.budget_tokens", Long.toString(outputCap / 2));
                } else {
                    json.setMember("thinking", "{\"type\":\"disabled\"}");
                }
            }
        }
        return json.toBytes();
    }

    private void disableTools(JsonEditor json) {
        switch (this) {
            case OPENAI_CHAT -> json.setMember(json.hasMember("tools") ? "tool_choice" : "function_call", "\"none\"");
            case OPENAI_RESPONSES -> json.setMember("tool_choice", "\"none\"");
            case ANTHROPIC -> json.setMember("tool_choice", "{\"type\":\"none\"}");
            case GEMINI ->
                json.setMember(
                        chooseSpelling(json, "toolConfig.functionCallingConfig", "tool_config.function_calling_config"),
                        "{\"mode\":\"NONE\"}");
            case GEMINI_INTERACTIONS -> json.setMember("generation_config.tool_choice", "\"none\"");
        }
    }

    private List<String> getOutputCapPaths(JsonEditor json, ModelEndpoint endpoint, @Nullable String model) {
        return switch (this) {
            case OPENAI_CHAT -> {
                List<String> presentPaths = List.of("max_tokens", "max_completion_tokens").stream()
                        .filter(path -> json.getCount(path) > 0)
                        .toList();
                boolean isOpenAi = OPENAI_HOST.matcher(endpoint.sanitizedUrl).find()
                        || (model != null && REASONING_MODEL.matcher(model).find());
                yield presentPaths.isEmpty()
                        ? List.of(isOpenAi ? "max_completion_tokens" : "max_tokens")
                        : presentPaths;
            }
            case OPENAI_RESPONSES -> List.of("max_output_tokens");
            case ANTHROPIC -> List.of("max_tokens");
            case GEMINI ->
                List.of(chooseSpelling(
                        json, "generationConfig.maxOutputTokens", "generation_config.max_output_tokens"));
            case GEMINI_INTERACTIONS -> List.of("generation_config.max_output_tokens");
        };
    }

    /** Gemini accepts either spelling of a member, but not both in one request. */
    private static String chooseSpelling(JsonEditor json, String camelCasePath, String snakeCasePath) {
        return json.hasMember(snakeCasePath.substring(0, snakeCasePath.indexOf('.'))) ? snakeCasePath : camelCasePath;
    }
}
