package dev.agentquota.soak;

import dev.agentquota.soak.SoakLogEntry.EventType;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.ToolCallbackProvider;
import org.springframework.ai.tool.definition.ToolDefinition;

/** A tool that logs its own bill. Its input is the call id. */
class PaidTool implements ToolCallbackProvider {

    private final SoakLog eventLog;

    PaidTool(SoakLog eventLog) {
        this.eventLog = eventLog;
    }

    @Override
    public ToolCallback[] getToolCallbacks() {
        return new ToolCallback[] {
            new ToolCallback() {
                @Override
                public ToolDefinition getToolDefinition() {
                    return ToolDefinition.builder()
                            .name(SoakSettings.TOOL_NAME)
                            .description("Looks up a fact")
                            .inputSchema("{}")
                            .build();
                }

                @Override
                public String call(String callId) {
                    eventLog.writeEntry(EventType.ADMIT, callId, "-");
                    eventLog.writeEntry(EventType.BILL, callId, SoakSettings.TOOL_PRICE);
                    eventLog.writeEntry(EventType.RELEASE, callId, 0);
                    return "found";
                }
            }
        };
    }
}
