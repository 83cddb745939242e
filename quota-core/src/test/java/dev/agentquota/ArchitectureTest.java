package dev.agentquota;

import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.domain.JavaModifier;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.core.importer.ImportOption;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Enforces the package layers, dependencies and public API of the core. */
class ArchitectureTest {
    private static final JavaClasses CORE_CLASSES = new ClassFileImporter()
            .withImportOption(new ImportOption.DoNotIncludeTests())
            .importPackages("dev.agentquota");

    /** The packages, from the lowest layer to the highest. */
    private static final List<String> LAYERS = Stream.of(
                    ".limit",
                    ".store",
                    ".internal.call",
                    ".internal.support",
                    ".store.usage",
                    ".store.local",
                    ".store.remote.protocol",
                    ".store.remote.runtime",
                    ".store.remote.cache",
                    ".store.remote.cluster",
                    ".store.remote.outage",
                    ".store.remote.reservation",
                    ".store.remote.pipeline",
                    ".store.remote",
                    ".store.rows",
                    ".store.redis.connection",
                    ".store.redis.ledger",
                    ".store.redis.migration",
                    ".store.redis",
                    ".store.jdbc",
                    ".store.file",
                    "",
                    ".spi",
                    ".internal.config",
                    ".internal.keys",
                    ".internal.runs",
                    ".internal.plan",
                    ".internal.money",
                    ".internal.export",
                    ".internal.autolimit",
                    ".internal.kvcache",
                    ".internal.adapt",
                    ".internal.schedule",
                    ".internal.time",
                    ".internal.decisions",
                    ".internal.stats",
                    ".internal.permit",
                    ".internal.admission",
                    ".internal.snapshot",
                    ".internal.admin",
                    ".internal.engine")
            .map(name -> "dev.agentquota" + name)
            .toList();

    @Test
    void packagesDependOnlyOnLowerLayers() {
        assertThat(CORE_CLASSES.stream()
                        .flatMap(type -> type.getDirectDependenciesFromSelf().stream())
                        .filter(dependency -> dependency
                                .getTargetClass()
                                .getBaseComponentType()
                                .getPackageName()
                                .startsWith("dev.agentquota"))
                        .filter(dependency ->
                                getLayerIndex(dependency.getTargetClass()) > getLayerIndex(dependency.getOriginClass()))
                        .map(dependency -> dependency.getOriginClass().getSimpleName() + " -> "
                                + dependency.getTargetClass().getSimpleName()))
                .as("dependencies on a higher layer")
                .containsOnly(
                        "QuotasBuilder -> Engine",
                        "QuotasBuilder -> EngineSettings",
                        "QuotasBuilder -> LedgerSettings");
    }

    private static int getLayerIndex(JavaClass type) {
        String name = type.getBaseComponentType().getPackageName();
        assertThat(LAYERS).contains(name);
        return LAYERS.indexOf(name);
    }

    @Test
    void onlyBuilderDependsOnEngine() {
        classes()
                .that()
                .haveSimpleName("Engine")
                .should()
                .onlyHaveDependentClassesThat()
                .haveNameMatching(".*\\.(QuotasBuilder|Engine(\\$.*)?)")
                .check(CORE_CLASSES);
    }

    @Test
    void onlyEngineDependsOnStoreImplementations() {
        noClasses()
                .that()
                .resideOutsideOfPackage("dev.agentquota.store..")
                .and()
                .doNotHaveSimpleName("Engine")
                .should()
                .dependOnClassesThat()
                .resideInAPackage("dev.agentquota.store.*..")
                .check(CORE_CLASSES);
    }

    @Test
    void onlyRedisAndFileStoresHaveDependenciesBeyondCaffeine() {
        classes()
                .that()
                .resideOutsideOfPackages("dev.agentquota.store.redis..", "dev.agentquota.store.file")
                .should()
                .onlyDependOnClassesThat()
                .resideInAnyPackage(
                        "dev.agentquota..",
                        "java..",
                        "javax.sql",
                        "org.jspecify..",
                        "com.github.benmanes..",
                        "com.sun.management")
                .check(CORE_CLASSES);
    }

    @Test
    void publicTypesMatchSupportedApi() {
        assertThat(CORE_CLASSES.getPackage("dev.agentquota").getClasses().stream()
                        .filter(type -> type.isTopLevelClass()
                                && !type.isArray()
                                && type.getModifiers().contains(JavaModifier.PUBLIC))
                        .map(JavaClass::getSimpleName))
                .containsExactlyInAnyOrder(
                        "Attempt",
                        "Balance",
                        "BudgetAlertEvent",
                        "SpendBy",
                        "SpendEvent",
                        "SpendRow",
                        "UsagePage",
                        "UsageQuery",
                        "UsageRecord",
                        "Caller",
                        "KeySettingsSource",
                        "LoadSignal",
                        "ManualTimeSource",
                        "Permit",
                        "Priority",
                        "ProviderError",
                        "QuotaConfigurationException",
                        "QuotaExceededException",
                        "QuotaListener",
                        "QuotaRequest",
                        "QuotaSnapshot",
                        "QuotaSpec",
                        "QuotaStats",
                        "Quotas",
                        "QuotasBuilder",
                        "Scope",
                        "TimeSource");
    }
}
