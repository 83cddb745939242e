package dev.agentquota;

import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.domain.JavaModifier;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.support.Internal;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class StarterArchitectureTest {
    private static final JavaClasses STARTER = new ClassFileImporter()
            .importUrl(QuotaAutoConfiguration.class
                    .getProtectionDomain()
                    .getCodeSource()
                    .getLocation());

    /** Each package of the starter, followed by the packages that it may import. */
    private static final String ALLOWED_IMPORTS = """
            support:
            annotation:
            aop.model:      annotation
            aop.expression: aop.model
            aop.selfcall:   aop.model
            aop.intercept:  support aop.model aop.expression
            aop.plan:       annotation aop.model aop.expression aop.selfcall aop.intercept
            aop.proxy:      support aop.model aop.plan
            aop:            annotation aop.model aop.expression aop.selfcall aop.intercept aop.plan aop.proxy
            autoconfigure:  aop aop.model
            web:
            web.rule:       autoconfigure
            web.refusal:    web.rule
            web.servlet:    autoconfigure web web.rule web.refusal
            web.reactive:   aop autoconfigure web web.rule web.refusal
            file:           autoconfigure
            actuate:        autoconfigure aop
            remote:         autoconfigure
            jdbc:           autoconfigure remote
            redis:          autoconfigure remote
            ai.http:        support
            ai.model:       support ai.http
            ai.tool:        aop aop.model autoconfigure ai.model
            ai:             support autoconfigure ai.model ai.tool
            """;

    @Test
    void packagesImportOnlyAllowedLayers() {
        Map<String, List<String>> allowed = new HashMap<>();
        ALLOWED_IMPORTS.lines().map(line -> List.of(line.split("[: ]+"))).forEach(names -> {
            assertThat(allowed.keySet()).as("the packages above " + names).containsAll(names.subList(1, names.size()));
            allowed.put(names.get(0), names);
        });
        for (JavaClass type : STARTER) {
            assertThat(allowed).containsKey(getRelativePackage(type));
            assertThat(type.getDirectDependenciesFromSelf())
                    .filteredOn(dependency ->
                            STARTER.contain(dependency.getTargetClass().getName()))
                    .filteredOn(dependency -> !dependency.getTargetClass().isEquivalentTo(Internal.class))
                    .filteredOn(dependency -> !allowed.get(getRelativePackage(type))
                            .contains(getRelativePackage(dependency.getTargetClass())))
                    .isEmpty();
        }
    }

    private static String getRelativePackage(JavaClass type) {
        return type.getPackageName().substring("dev.agentquota.".length());
    }

    @Test
    void publicTypesAreSupportedApiOrMarkedInternal() {
        assertThat(STARTER.stream()
                        .filter(type ->
                                type.isTopLevelClass() && type.getModifiers().contains(JavaModifier.PUBLIC))
                        .filter(type -> !type.isAnnotatedWith(Internal.class)
                                && !type.getPackage().isAnnotatedWith(Internal.class))
                        .map(type -> getRelativePackage(type) + "." + type.getSimpleName()))
                .containsExactlyInAnyOrder(
                        "actuate.QuotaActuatorAutoConfiguration",
                        "actuate.QuotasEndpoint",
                        "ai.QuotaAdvisor",
                        "ai.QuotaAiAutoConfiguration",
                        "ai.http.MeteredRestClient",
                        "ai.http.MeteredWebClient",
                        "annotation.AgentPriority",
                        "annotation.AgentRun",
                        "annotation.ConcurrencyQuota",
                        "annotation.Cost",
                        "annotation.RateLimited",
                        "autoconfigure.QuotaAutoConfiguration",
                        "autoconfigure.QuotasCustomizer",
                        "jdbc.QuotaJdbcAutoConfiguration",
                        "redis.QuotaRedisAutoConfiguration",
                        "web.ReactiveCallerResolver",
                        "web.ServletCallerResolver");
    }

    @Test
    void webStackDependenciesStayInTheirOwnPackage() {
        noClasses()
                .that()
                .resideInAnyPackage("..web.rule", "..web.refusal", "dev.agentquota.web.reactive")
                .should()
                .dependOnClassesThat()
                .resideInAnyPackage("jakarta.servlet..", "org.springframework.web.servlet..")
                .check(STARTER);
        noClasses()
                .that()
                .resideInAnyPackage("..web.rule", "..web.refusal", "dev.agentquota.web.servlet")
                .should()
                .dependOnClassesThat()
                .resideInAnyPackage("reactor..", "org.springframework.web.reactive..")
                .check(STARTER);
    }

    @Test
    void basePackagesDoNotDependOnIntegrations() {
        noClasses()
                .that()
                .resideInAnyPackage(
                        "dev.agentquota.annotation..", "dev.agentquota.aop..", "dev.agentquota.autoconfigure..")
                .should()
                .dependOnClassesThat()
                .resideInAnyPackage(
                        "org.springframework.web..",
                        "org.springframework.ai..",
                        "org.springframework.boot.actuate..",
                        "io.lettuce..",
                        "jakarta.servlet..")
                .check(STARTER);
    }
}
