package dev.agentquota.llm;

import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.domain.JavaModifier;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.core.importer.ImportOption;
import org.junit.jupiter.api.Test;

class LlmArchitectureTest {
    private static final JavaClasses LLM_CLASSES = new ClassFileImporter()
            .withImportOption(new ImportOption.DoNotIncludeTests())
            .importPackages("dev.agentquota.llm");

    @Test
    void onlyAdaptersDependOnClientLibraries() {
        classes()
                .that()
                .resideInAnyPackage("dev.agentquota.llm", "dev.agentquota.llm.tool", "dev.agentquota.llm.internal..")
                .should()
                .onlyDependOnClassesThat()
                .resideInAnyPackage(
                        "dev.agentquota",
                        "dev.agentquota.spi",
                        "dev.agentquota.llm",
                        "dev.agentquota.llm.tool",
                        "dev.agentquota.llm.internal..",
                        "java..",
                        "javax.net..",
                        "org.jspecify..",
                        "com.github.benmanes..")
                .check(LLM_CLASSES);
    }

    @Test
    void onlyWarningsAreLoggedAndNothingDependsOnSpring() {
        noClasses()
                .that()
                .doNotHaveSimpleName("MeterWarnings")
                .should()
                .dependOnClassesThat()
                .haveNameMatching("org\\.springframework\\..*|.*Logger")
                .check(LLM_CLASSES);
    }

    @Test
    void publicTypesMatchSupportedApi() {
        assertThat(LLM_CLASSES.stream()
                        .filter(type ->
                                type.isTopLevelClass() && type.getModifiers().contains(JavaModifier.PUBLIC))
                        .filter(type -> !type.getPackageName().contains(".internal"))
                        .map(JavaClass::getSimpleName))
                .containsExactlyInAnyOrder(
                        "BillableItem",
                        "ModelAlternative",
                        "RunScopedAiServicesFactory",
                        "RunScopedWorkflowBuilder",
                        "ModelPrice",
                        "FinalAnswers",
                        "LimitedAiServices",
                        "LimitedMcpTools",
                        "ToolCallSkippedException",
                        "ToolQuotas",
                        "ToolQuotasBuilder",
                        "ModelQuotas",
                        "ModelQuotasBuilder",
                        "MeteredAnthropic",
                        "MeteredGemini",
                        "MeteredLangChain4j",
                        "MeteredOkHttp",
                        "MeteredOpenAi");
    }
}
