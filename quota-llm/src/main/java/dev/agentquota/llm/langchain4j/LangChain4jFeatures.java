package dev.agentquota.llm.langchain4j;

/** The optional parts of LangChain4j on the class path. Its agentic module is released with an older core. */
final class LangChain4jFeatures {
    static final boolean AGENTIC = isClassPresent("dev.langchain4j.agentic.planner.AgentInstance");
    static final boolean CAPTURED_CONTEXT = isClassPresent("dev.langchain4j.spi.CapturedContext");
    static final boolean CURRENT_INVOCATION =
            CAPTURED_CONTEXT && isClassPresent("dev.langchain4j.internal.CurrentInvocation");

    private LangChain4jFeatures() {}

    private static boolean isClassPresent(String className) {
        try {
            Class.forName(className, false, LangChain4jFeatures.class.getClassLoader());
            return true;
        } catch (ClassNotFoundException _) {
            return false;
        }
    }
}
